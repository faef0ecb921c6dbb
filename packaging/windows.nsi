; The installer for Windows. It needs no administrator. With /S it asks nothing, and takes /INVITATION=... and /UPDATES.
Unicode true
Target amd64-unicode
SetCompressor zlib
!include FileFunc.nsh
!include LogicLib.nsh
!include nsDialogs.nsh

Name "warmgrid ${VERSION}"
OutFile "${OUT}"
InstallDir "$LOCALAPPDATA\warmgrid"
RequestExecutionLevel user
!define RUN "Software\Microsoft\Windows\CurrentVersion\Run"
!define UNINSTALL "Software\Microsoft\Windows\CurrentVersion\Uninstall\warmgrid"

Var Invitation
Var Updates
Var InvitationBox
Var UpdatesBox

Page custom AskForInvitation TakeInvitation
Page instfiles
UninstPage uninstConfirm
UninstPage instfiles

; An invitation is longer than a string of NSIS, so it goes through a file, and /INVITATION names one.
Function .onInit
  InitPluginsDir
  ${GetParameters} $0
  ${GetOptions} $0 "/INVITATION=" $Invitation
  ClearErrors
  ${GetOptions} $0 "/UPDATES" $1
  ${IfNot} ${Errors}
    StrCpy $Updates "--accept-updates"
  ${EndIf}
FunctionEnd

Function AskForInvitation
  ${If} ${FileExists} "$INSTDIR\uninstall.exe"
  ${OrIf} $Invitation != ""
    Abort
  ${EndIf}
  nsDialogs::Create 1018
  Pop $0
  ${NSD_CreateLabel} 0 0 100% 24u "This PC will work for a grid while nobody uses it. Paste the invitation that its admin has sent you:"
  Pop $0
  nsDialogs::CreateControl EDIT "${__NSD_Text_STYLE}|${ES_MULTILINE}|${ES_AUTOVSCROLL}" "${__NSD_Text_EXSTYLE}" 0 26u 100% 70u ""
  Pop $InvitationBox
  ${NSD_SetTextLimit} $InvitationBox 30000
  ${NSD_CreateCheckbox} 0 102u 100% 24u "Let the grid's admins update warmgrid. What they send then runs outside its sandbox."
  Pop $UpdatesBox
  ${NSD_SetFocus} $InvitationBox
  nsDialogs::Show
FunctionEnd

Function TakeInvitation
  ${NSD_GetState} $UpdatesBox $0
  ${If} $0 == ${BST_CHECKED}
    StrCpy $Updates "--accept-updates"
  ${EndIf}
  System::Alloc 32768
  Pop $1
  System::Call "user32::GetWindowTextA(p $InvitationBox, p r1, i 32768) i .r2"
  StrCpy $Invitation "$PLUGINSDIR\invitation"
  FileOpen $3 $Invitation w
  System::Call "kernel32::WriteFile(p r3, p r1, i r2, *i, p 0)"
  FileClose $3
  System::Free $1
  ${If} $2 == 0
    Abort
  ${EndIf}
FunctionEnd

Section
  ${If} ${FileExists} "$INSTDIR\warmgrid.exe"
    ExecWait '"$INSTDIR\warmgrid.exe" stop'
  ${EndIf}
  SetOutPath "$INSTDIR"
  File "${FILES}\warmgrid.exe"
  File "/oname=$PLUGINSDIR\root.tar" "${FILES}\root.tar"
  ; A folder cannot be removed while a process works in it, and a console outlives its program for a moment.
  SetOutPath "$LOCALAPPDATA"
  nsExec::ExecToStack '"$INSTDIR\warmgrid.exe" setup "$PLUGINSDIR\root.tar" "$Invitation" $Updates'
  Pop $0
  Pop $1
  ${If} $0 != 0
    MessageBox MB_ICONSTOP "$1" /SD IDOK
    ${IfNot} ${FileExists} "$INSTDIR\uninstall.exe"
      Delete "$INSTDIR\warmgrid.exe"
      RMDir "$INSTDIR\linux"
      RMDir "$INSTDIR"
    ${EndIf}
    SetErrorLevel 1
    Abort "warmgrid is not installed."
  ${EndIf}
  WriteUninstaller "$INSTDIR\uninstall.exe"
  CreateShortcut "$SMPROGRAMS\warmgrid.lnk" "$INSTDIR\warmgrid.exe" "page"
  WriteRegStr HKCU "${RUN}" "warmgrid" '"$INSTDIR\warmgrid.exe"'
  WriteRegStr HKCU "${UNINSTALL}" "DisplayName" "warmgrid"
  WriteRegStr HKCU "${UNINSTALL}" "DisplayVersion" "${VERSION}"
  WriteRegStr HKCU "${UNINSTALL}" "UninstallString" '"$INSTDIR\uninstall.exe"'
  Exec '"$INSTDIR\warmgrid.exe"'
SectionEnd

Section Uninstall
  SetOutPath "$LOCALAPPDATA"
  nsExec::ExecToStack '"$INSTDIR\warmgrid.exe" remove'
  Pop $0
  Pop $1
  ${If} $0 != 0
    MessageBox MB_ICONSTOP "$1" /SD IDOK
    SetErrorLevel 1
    Abort "warmgrid is not removed."
  ${EndIf}
  DeleteRegValue HKCU "${RUN}" "warmgrid"
  DeleteRegKey HKCU "${UNINSTALL}"
  Delete "$SMPROGRAMS\warmgrid.lnk"
  Delete "$INSTDIR\warmgrid.exe"
  Delete "$INSTDIR\uninstall.exe"
  RMDir /r "$INSTDIR\linux"
  RMDir "$INSTDIR"
SectionEnd
